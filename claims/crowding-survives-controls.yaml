statement: "With frequency and magnitude held fixed, crowding's rho with collateral is above 0.1 and at least half of the raw one."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: headline
statistic: {x: crowding, y: collateral, controls: [frequency, act_mag]}
holds: {above: 0.1, retains: 0.5}
# Shown, not tested: the size is the claim notebook-partial.
reported: {value: 0.569, studies: [gpt2-small-notebook]}
