statement: Crowding predicts the collateral of random directions too.
source: Ours, not the sources'
group: probes
statistic: {x: crowding_placebo, y: collateral_placebo}
holds: {above: 0.1}
