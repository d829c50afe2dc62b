statement: "Crowding's rho with collateral matches the notebook's 0.548."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic: {x: crowding, y: collateral}
reported:
  value: 0.548
  n: 300
  studies: [gpt2-small-notebook]
