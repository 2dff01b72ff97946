package guard

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

const block, loop, end = "\x02\x40", "\x03\x40", "\x0b"

func br(label int) string { return "\x0c" + w.Number(label) }

// jump is Go's jump to a target, from where the loop has the given label.
func jump(target int32, label int) string { return w.Const32(target) + w.Set(0) + br(label) }

func twoTargets(first, second string) string {
	return loop + block + block + w.Get(0) + "\x0e\x02\x00\x01\x01" + end + first + end + second + end
}

func TestOnlyBackwardJumpsBurnFuel(t *testing.T) {
	back := w.Get(0) + w.If(jump(0, 1))
	for body, want := range map[string]uint64{twoTargets("", ""): 1, twoTargets(jump(1, 1), ""): 1, twoTargets(w.Get(1)+w.If("\x0f")+w.Const32(1)+w.Set(1)+jump(1, 1), back): 2} {
		guest := instantiate(t, w.Module{Functions: []w.Function{{Name: "run", Locals: w.I32 + w.I32, Body: body}}})
		fuel := guest.ExportedGlobal(ExportFuel).(api.MutableGlobal)
		fuel.Set(refill)
		if _, err := guest.ExportedFunction("run").Call(t.Context()); err != nil || refill-fuel.Get() != want {
			t.Errorf("% x burnt %d, want %d; %v", body, refill-fuel.Get(), want, err)
		}
	}
}

// maze returns a function of a first target that returns a hash of the way that it took. It has Go's form of
// jumps, and near misses of it.
func maze(r *rand.Rand) w.Function {
	const target, other, hash, steps = 0, 1, 2, 3
	const i32Mul, i32And, ret = "\x6c", "\x71", "\x0f"
	step := func() string {
		return w.Get(hash) + w.Const32(31) + i32Mul + w.Get(target) + i32Add + w.Const32(r.Int32N(1000)) + i32Add + w.Set(hash) +
			w.Get(steps) + w.Const32(1) + i32Add + w.Set(steps) + w.Get(steps) + w.Const32(64) + i32And + w.If(w.Get(hash)+ret)
	}
	blocks := 1 + r.IntN(5)
	var labels []string
	for range 1 + r.IntN(7) {
		label := r.IntN(blocks + 1)
		labels = append(labels, w.Number(label+label/blocks)) // the loop itself would never end, so the block around it
	}
	body := block + loop + strings.Repeat(block, blocks) + []string{"", "", "", step(), w.Const32(1) + w.Set(target)}[r.IntN(5)] +
		w.Get([]int{target, target, target, other}[r.IntN(4)]) + "\x0e" + w.Vector(labels...) + w.Number(r.IntN(blocks))
	branch := func(toLoop int) string {
		return w.Const32(r.Int32N(9)-1) + w.Set([]int{target, target, target, other}[r.IntN(4)]) + br([]int{toLoop, toLoop, r.IntN(toLoop + 2)}[r.IntN(3)])
	}
	for open := blocks - 1; open >= 0; open-- {
		body += end + step()
		for range r.IntN(3) {
			nested := r.IntN(3) // these reuse the levels of blocks that have ended
			body += w.Get(hash) + w.Const32(1<<r.IntN(4)) + i32And +
				w.If(strings.Repeat(block, nested)+step()+branch(open+1+nested)+strings.Repeat(end+step(), nested))
		}
	}
	body += end + step() + block + block + block + branch(1) + strings.Repeat(end+step(), 4) + w.Get(hash)
	return w.Function{Name: "run", Params: w.I32, Results: w.I32, Locals: w.I32 + w.I32 + w.I32, Body: body}
}

func TestShortcutsNeverChangeWhereAJumpLeads(t *testing.T) {
	rt := interpreter(t)
	for seed := range uint64(2000) {
		plain := w.Module{Functions: []w.Function{maze(rand.New(rand.NewPCG(seed, 0)))}}.Bytes()
		guarded, err := Rewrite(plain)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var ways [2][8]uint64
		for i, wasm := range [][]byte{plain, guarded} {
			guest, err := rt.InstantiateWithConfig(t.Context(), wasm, wazero.NewModuleConfig().WithName("").WithStartFunctions())
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			for first := range ways[i] {
				out, err := guest.ExportedFunction("run").Call(t.Context(), uint64(first))
				if err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				ways[i][first] = out[0]
			}
			_ = guest.Close(t.Context())
		}
		if ways[0] != ways[1] {
			t.Fatalf("seed %d: the original gives %v, and the guarded form %v", seed, ways[0], ways[1])
		}
	}
}
