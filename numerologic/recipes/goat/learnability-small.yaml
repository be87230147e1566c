# Which sub-tasks can be learnt directly, with no chain? For two cores.
scratch: {layers: 3, heads: 4, width: 96, context: 128, dropout: 0}
chains: [none]
tasks:
  copy-5: 80k
  split-4: 80k
  compare-4: 80k
  order-3: 80k
  add-3x3: 80k
  sub-3x3: 80k
  mul-3x1: 80k
  div-3x1: 80k
  mul-3x3: 80k
  div-6x3: 80k
problems: {simplified: true, tests: 500}
batch: 16
curve: {points: 5, tests: 200}
train: {lr: 2e-3}
