include: ../_likelihood_yaml
task: numeracy_multiply_integer_7_likelihood
tag: numeracy_multiply_likelihood
dataset_kwargs: {subtask: numeracy_multiply_integer_7_likelihood}
