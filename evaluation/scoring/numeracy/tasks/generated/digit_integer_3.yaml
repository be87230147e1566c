include: ../_generated_yaml
task: numeracy_digit_integer_3_generated
tag: numeracy_digit_generated
dataset_kwargs: {subtask: numeracy_digit_integer_3_generated}
