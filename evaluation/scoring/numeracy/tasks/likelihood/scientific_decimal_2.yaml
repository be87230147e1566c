include: ../_likelihood_yaml
task: numeracy_scientific_decimal_2_likelihood
tag: numeracy_scientific_likelihood
dataset_kwargs: {subtask: numeracy_scientific_decimal_2_likelihood}
