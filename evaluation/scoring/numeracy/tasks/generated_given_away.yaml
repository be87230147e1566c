group: numeracy_generated_given_away
task:
  - numeracy_compare_lengths_generated
  - numeracy_magnitude_generated
  - numeracy_scientific_generated
aggregate_metric_list: [{metric: exact_match}, {metric: digit_match}]
