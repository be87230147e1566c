include: ../_likelihood_yaml
task: numeracy_magnitude_decimal_2_likelihood
tag: numeracy_magnitude_likelihood
dataset_kwargs: {subtask: numeracy_magnitude_decimal_2_likelihood}
