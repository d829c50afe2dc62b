statement: "Crowding's rho with visible collateral, which leaves out what the model cannot see, is above 0.1."
source: Ours, not the sources'
group: control
statistic: {x: crowding, y: collateral_visible}
holds: {above: 0.1}
