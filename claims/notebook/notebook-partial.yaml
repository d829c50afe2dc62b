statement: "With frequency and magnitude held fixed, crowding's rho with collateral matches the notebook's 0.569."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic: {x: crowding, y: collateral, controls: [frequency, act_mag]}
reported:
  value: 0.569
  n: 300
  studies: [gpt2-small-notebook]
