statement: "For the placebo, whose directions are not features, crowding's rho with collateral is above 0.1."
source: Ours, not the sources'
group: probes
statistic: {x: crowding_placebo, y: collateral_placebo}
holds: {above: 0.1}
