# Which sub-tasks can be learnt directly, with no chain? For two cores.
scratch: {layers: 3, heads: 4, width: 96, context: 128, dropout: 0}
chains: [none]
tasks:
  copy-5: 60k
  split-4: 60k
  compare-4: 60k
  order-3: 60k
  add-3x3: 60k
  sub-3x3: 60k
  mul-3x1: 60k
  div-3x1: 60k
  mul-3x3: 60k
  div-6x3: 60k
problems: {simplified: true, tests: 500}
batch: 32
curve: {points: 5, tests: 200}
train: {lr: 2e-3}
