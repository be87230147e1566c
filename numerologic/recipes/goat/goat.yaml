# Goat's instruction tuning, with its LoRA settings, sized for one GPU of 24 GB.
model: huggyllama/llama-7b
tasks: {mix: 1M}
untuned: [0, 3]
batch: 128
curve: {points: 1}
train:
  lr: 3e-4
  rank: 64
  alpha: 64
  lora_dropout: 0.05
  gradient_checkpointing: true
  micro_batch_tokens: 4096
