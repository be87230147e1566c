# Which steps of the chains matter? For two cores. With two digits there are no partial sums, so
# `no-adding` would change nothing.
scratch: {layers: 3, heads: 4, width: 96, context: 128, dropout: 0}
chains: [full, no-split, no-expansion, no-middle, none]
tasks: {mul-2x2: 120k, div-3x2: 120k}
problems: {simplified: true, tests: 500}
batch: 16
curve: {points: 5, tests: 200}
train: {lr: 2e-3}
