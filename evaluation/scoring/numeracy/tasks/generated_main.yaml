group: numeracy_generated_main
task:
  - numeracy_compare_generated
  - numeracy_digit_generated
  - numeracy_round_generated
  - numeracy_add_generated
  - numeracy_subtract_generated
  - numeracy_multiply_generated
aggregate_metric_list: [{metric: exact_match}, {metric: digit_match}]
