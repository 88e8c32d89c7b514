# A group of horizontal bars for each row of $data, one bar for each of layers.
# $data: LABEL RATIO...
set terminal svg size 820,110 + 44*|$data| font "sans,13" background "white" noenhanced
set title "ibres relative to the best baseline; right of 1 is better"
set key inside center right reverse Left samplen 1
set logscale x 2
set xrange [0.5:32]
set xtics (0.5, 1, 2, 4, 8, 16, 32) nomirror
set yrange [|$data| - 0.5:-0.5]
set ytics scale 0
set border 1
set grid xtics linecolor "gray"
set arrow from 1, graph 0 to 1, graph 1 nohead front
set style fill solid noborder

array colors[3] = ["#0072b2", "#e69f00", "#009e73"]
height = 0.8 / |layers|
top(row, layer) = row - 0.4 + (layer - 1) * height
plot for [l = 1:|layers|] $data \
	using (1):0:(1):(column(l + 1)):(top($0, l)):(top($0, l + 1)):ytic(1) \
	with boxxyerror linecolor rgb colors[l] title layers[l]
