include: ../_generated_yaml
task: numeracy_scientific_decimal_2_generated
tag: numeracy_scientific_generated
dataset_kwargs: {subtask: numeracy_scientific_decimal_2_generated}
