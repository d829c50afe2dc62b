statement: "At a threshold of 0.1, crowding's rho with collateral is above 0.1."
source: Ours, not the sources'
group: probes
statistic: {x: crowding, y: collateral_at_0.1_robust}
holds: {above: 0.1}
