include: ../_generated_yaml
task: numeracy_scientific_integer_5_generated
tag: numeracy_scientific_generated
dataset_kwargs: {subtask: numeracy_scientific_integer_5_generated}
