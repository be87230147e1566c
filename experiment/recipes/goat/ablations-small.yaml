# Which steps of the chains matter? For two cores.
scratch: {layers: 3, heads: 4, width: 96, context: 128, dropout: 0}
chains: [full, no-split, no-expansion, no-adding, no-middle, none]
tasks: {mul-2x2: 60k, div-4x2: 60k}
problems: {simplified: true, tests: 500}
batch: 32
curve: {points: 5, tests: 200}
train: {lr: 2e-3, micro_batch_tokens: 4096}
