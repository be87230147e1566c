# Table 2 for two cores: a small model, shorter operands and few problems.
paper: 2
model: HuggingFaceTB/SmolLM2-135M
formats: [plain, numerologic]
tasks:
  add-int-3: 800
  sub-int-3: 800
  mul-int-2: 800
  add-float-2: 800
  sub-float-2: 800
  mul-float-2: 800
  sin-3: 800
  sqrt-3: 800
problems: {tests: 250, loss: target}
batch: 8
curve: {points: 3, tests: 100}
train: {lr: 1e-3, marker_lr: 1e-2}
