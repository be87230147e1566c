# Table 6 for two cores: a small model, shorter operands and few problems.
paper: 6
model: HuggingFaceTB/SmolLM2-135M
formats: [plain, count-token, prefix-only, numerologic]
tasks:
  mul-int-2: 800
problems: {tests: 250, loss: target}
batch: 8
curve: {points: 3, tests: 100}
train: {lr: 1e-3, marker_lr: 1e-2}
