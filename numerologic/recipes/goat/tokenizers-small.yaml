# The same training for models that cut numbers differently, and with every digit made a token.
# For two cores. SmolLM2 cuts so already, and its two arms are a check that they come out alike.
model: [HuggingFaceTB/SmolLM2-135M, EleutherAI/pythia-160m]
formats: [plain, digits]
tasks: {add-4x4: 1k}
problems: {simplified: true, tests: 200}
batch: 8
curve: {points: 1}
train: {lr: 1e-3, rank: 64, alpha: 64, micro_batch_tokens: 512}
