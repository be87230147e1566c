# Two tasks of `table2-small` with ten times the problems, and a LoRA on all layers. For two cores.
# On a CPU without AVX-512 BF16 or AMX, float32 is much faster than bfloat16.
paper: 2
model: HuggingFaceTB/SmolLM2-135M
formats: [plain, numerologic]
tasks:
  add-int-3: 8k
  mul-int-2: 8k
problems: {tests: 1k, loss: target}
batch: 8
curve: {points: 10, tests: 200}
train: {lr: 1e-3, marker_lr: 1e-2, lora_targets: all, dtype: bfloat16}
