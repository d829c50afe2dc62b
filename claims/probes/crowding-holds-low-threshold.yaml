statement: "At a threshold of 0.01, crowding's rho with collateral is above 0.1."
source: Ours, not the sources'
group: probes
statistic: {x: crowding, y: collateral_at_0.01_robust}
holds: {above: 0.1}
