include: ../_likelihood_yaml
task: numeracy_magnitude_integer_5_likelihood
tag: numeracy_magnitude_likelihood
dataset_kwargs: {subtask: numeracy_magnitude_integer_5_likelihood}
