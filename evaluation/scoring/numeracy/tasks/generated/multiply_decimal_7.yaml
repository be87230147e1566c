include: ../_generated_yaml
task: numeracy_multiply_decimal_7_generated
tag: numeracy_multiply_generated
dataset_kwargs: {subtask: numeracy_multiply_decimal_7_generated}
