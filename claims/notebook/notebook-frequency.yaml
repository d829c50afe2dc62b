statement: "Frequency's rho with collateral matches the notebook's 0.248."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic: {x: frequency, y: collateral}
reported:
  value: 0.248
  n: 300
  studies: [gpt2-small-notebook]
