# Does it add numbers longer than those it was trained on? For a GPU.
model: huggyllama/llama-7b
tasks: {mix: 1M}
test_on: [add-14x14, add-16x16, add-17x17, add-18x18, add-19x19, add-20x20, add-21x21]
problems: {tests: 1k}
curve: {points: 1}
batch: 128
train: {lr: 3e-4, rank: 64, alpha: 64, lora_dropout: 0.05, gradient_checkpointing: true, micro_batch_tokens: 4096}
