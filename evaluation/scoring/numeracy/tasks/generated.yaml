group: numeracy_generated
task: [numeracy_generated_main, numeracy_generated_given_away]
