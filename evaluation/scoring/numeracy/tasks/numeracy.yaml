group: numeracy
task: [numeracy_likelihood, numeracy_generated]
