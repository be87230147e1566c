include: ../_likelihood_yaml
task: numeracy_digit_decimal_5_likelihood
tag: numeracy_digit_likelihood
dataset_kwargs: {subtask: numeracy_digit_decimal_5_likelihood}
