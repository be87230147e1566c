include: ../_likelihood_yaml
task: numeracy_scientific_integer_5_likelihood
tag: numeracy_scientific_likelihood
dataset_kwargs: {subtask: numeracy_scientific_integer_5_likelihood}
