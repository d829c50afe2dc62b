statement: "On Gemma-2-2B, the encoder norm's rho with signed stability is above 0.1 and, under the paper's protocol, matches its 0.350."
source: "Duan, arXiv:2606.08365, Table 2 (second-hand, as yashb98/sae-steering-collateral-residualization quotes it)"
group: paper
studies: [gemma-2-2b]
statistic: {x: encoder_norm, y: stability}
holds: {above: 0.1}
reported:
  value: 0.35
  n: 300
  studies: [gemma-2-2b]
