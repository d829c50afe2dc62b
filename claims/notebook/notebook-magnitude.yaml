statement: "Activation magnitude's rho with collateral matches the notebook's 0.230."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic: {x: act_mag, y: collateral}
reported:
  value: 0.23
  n: 300
  studies: [gpt2-small-notebook]
