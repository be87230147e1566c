group: numeracy_likelihood
task: [numeracy_likelihood_main, numeracy_likelihood_given_away]
