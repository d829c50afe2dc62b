statement: Crowding correlates with collateral as strongly as the notebook found.
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: notebook
statistic: {x: crowding, y: collateral}
reported:
  value: 0.548
  n: 300
  studies: [gpt2-small-notebook]
