# A model with a token for each number that can add, for `probe`. A tenth of the sums are held out.
model: EleutherAI/pythia-160m
formats: [plain]
tasks: {add-int-2: 9k}
problems: {tests: 1k, loss: target}
batch: 32
curve: {points: 6, tests: 200}
train: {epochs: 3, lr: 5e-4, rank: 64, alpha: 64}
