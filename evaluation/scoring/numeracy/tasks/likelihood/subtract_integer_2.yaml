include: ../_likelihood_yaml
task: numeracy_subtract_integer_2_likelihood
tag: numeracy_subtract_likelihood
dataset_kwargs: {subtask: numeracy_subtract_integer_2_likelihood}
