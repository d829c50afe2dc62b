statement: "In the half of features that fire less often, crowding's rho with collateral matches the notebook's 0.651."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic:
  x: crowding
  y: collateral
  half: {column: frequency, side: low}
reported:
  value: 0.651
  n: 150
  studies: [gpt2-small-notebook]
