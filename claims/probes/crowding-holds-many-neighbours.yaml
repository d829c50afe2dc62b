statement: "Crowding over 100 neighbours has a rho with collateral above 0.1."
source: Ours, not the sources'
group: probes
statistic: {x: crowding_over_100_robust, y: collateral}
holds: {above: 0.1}
