# Table 2 for two cores: a small model, shorter operands and few problems.
paper: 2
model: HuggingFaceTB/SmolLM2-135M
formats: [plain, numerologic]
tasks:
  add-int-3: 1000
  sub-int-3: 1000
  mul-int-2: 1000
  add-float-2: 1000
  sub-float-2: 1000
  mul-float-2: 1000
  sin-3: 1000
  sqrt-3: 1000
problems: {tests: 300, loss: target}
batch: 8
curve: {points: 3, tests: 100}
train: {lr: 1e-3, marker_lr: 1e-2}
