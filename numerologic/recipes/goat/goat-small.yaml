# Goat for two cores: a small model, short operands and few examples.
model: HuggingFaceTB/SmolLM2-135M
tasks: {mix: 2k}
mix: {digits: 5, product_digits: 4, quotient_digits: 2}
test_on: [add-3, add-5, sub-3, sub-5, mul-1x4, mul-2x2, div-4x1, div-3x2]
problems: {tests: 50}
untuned: [0, 3]
batch: 16
curve: {points: 1}
train: {lr: 1e-3, rank: 64, alpha: 64, lora_dropout: 0.05, micro_batch_tokens: 512}
