# Which steps of the chains matter? For a GPU.
model: huggyllama/llama-7b
chains: [full, no-split, no-expansion, no-adding, no-middle, none]
tasks: {mul-4x4: 100k, div-6x3: 100k}
problems: {simplified: true, tests: 1k}
curve: {points: 8, tests: 200}
batch: 128
train: {lr: 3e-4, rank: 64, alpha: 64, lora_dropout: 0.05, gradient_checkpointing: true, micro_batch_tokens: 4096}
