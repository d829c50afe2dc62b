statement: Crowding over 5 neighbours predicts collateral.
source: Ours, not the sources'
group: probes
statistic: {x: crowding_over_5_robust, y: collateral}
holds: {above: 0.1}
