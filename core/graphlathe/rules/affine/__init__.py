"""Linear maps that join their neighbours."""

from graphlathe.rules.affine import blocks, channels, folding, products

rule = folding.rule + products.rule + blocks.rule + channels.rule
