statement: Activation magnitude correlates with collateral as strongly as the notebook found.
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic: {x: act_mag, y: collateral}
reported:
  value: 0.23
  n: 300
  studies: [gpt2-small-notebook]
