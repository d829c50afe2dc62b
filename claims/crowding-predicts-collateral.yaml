statement: "Crowding predicts collateral: rho is above 0.1 and, on the published GPT-2 SAEs, matches the paper's 0.466."
source: "Duan, arXiv:2606.08365, Table 2 (second-hand, as yashb98/sae-steering-collateral-residualization quotes it)"
group: headline
statistic: {x: crowding, y: collateral}
holds: {above: 0.1}
reported:
  value: 0.466
  n: 300
  studies: [gpt2-small, gpt2-small-notebook, gpt2-small-unpadded]
