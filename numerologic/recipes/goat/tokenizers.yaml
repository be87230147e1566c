# The same training for models that cut numbers differently. For a GPU.
model: [huggyllama/llama-7b, EleutherAI/pythia-6.9b, facebook/opt-6.7b]
tasks: {add-16x16: 100k}
problems: {simplified: true, tests: 1k}
curve: {points: 8, tests: 200}
batch: 128
train: {lr: 3e-4, rank: 64, alpha: 64, lora_dropout: 0.05, gradient_checkpointing: true, micro_batch_tokens: 4096}
