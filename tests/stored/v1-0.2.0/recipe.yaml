scratch: {layers: 1, heads: 1, width: 4, context: 32, dropout: 0}
tasks: {add-int-2: 16}
problems: {tests: 4}
formats: [plain]
batch: 4
curve: {points: 1}
