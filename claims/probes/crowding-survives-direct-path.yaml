statement: Crowding predicts collateral with the direct path held fixed.
source: Ours, not the sources'
group: probes
statistic: {x: crowding, y: collateral, controls: [direct_path]}
holds: {above: 0.1, retains: 0.5}
