statement: "With the direct path held fixed, crowding's rho with collateral is above 0.1 and at least half of the raw one."
source: Ours, not the sources'
group: probes
statistic: {x: crowding, y: collateral, controls: [direct_path]}
holds: {above: 0.1, retains: 0.5}
