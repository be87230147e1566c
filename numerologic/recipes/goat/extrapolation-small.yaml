# Does it add numbers longer than those it was trained on? For two cores.
model: HuggingFaceTB/SmolLM2-135M
tasks: {add-4x4: 1k}
test_on: [add-3x3, add-4x4, add-5x5, add-6x6, add-7x7]
problems: {simplified: true, tests: 100}
batch: 8
curve: {points: 1}
train: {lr: 1e-3, rank: 64, alpha: 64, micro_batch_tokens: 512}
