-- Uses Neovim as a person would, and writes what it shows to seen.json.
local seen = {}

local function wait(what, is_there)
  assert(vim.wait(60000, is_there, 20), "Neovim never got " .. what)
end

local function line(row)
  return vim.api.nvim_buf_get_lines(0, row, row + 1, true)[1]
end

local function wait_for_findings(count)
  wait(count .. " findings", function()
    return #vim.diagnostic.get(0) == count
  end)
  return vim.diagnostic.get(0)
end

vim.lsp.config("*", {
  on_exit = function(code)
    seen.exit = code
  end,
})
vim.cmd.edit("model.py")

local findings = wait_for_findings(1)
seen.marked = vim.tbl_map(function(one)
  return { one.code, line(one.lnum):sub(one.col + 1, one.end_col) }
end, findings)

wait("hints", function()
  return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0
end)
seen.hints = vim.tbl_map(function(one)
  return { line(one.inlay_hint.position.line), one.inlay_hint.label }
end, vim.lsp.inlay_hint.get({ bufnr = 0 }))

vim.fn.search("scores =")
vim.lsp.buf.hover()
wait("a hover", function()
  return vim.b.lsp_floating_preview ~= nil
end)
local window = vim.api.nvim_win_get_buf(vim.b.lsp_floating_preview)
seen.hover = table.concat(vim.api.nvim_buf_get_lines(window, 0, -1, true), "\n")

vim.api.nvim_win_set_cursor(0, { findings[1].lnum + 1, findings[1].col })
vim.lsp.buf.code_action({
  apply = true,
  filter = function(action)
    return action.title:find("transpose") ~= nil
  end,
})
wait_for_findings(0)
seen.fixed = line(findings[1].lnum)

vim.cmd([[%substitute/k.transpose(-2, -1)/k/]]) -- and it is not saved
seen.typed = wait_for_findings(1)[1].message

vim.lsp.get_clients()[1]:stop()
wait("the server's exit", function()
  return seen.exit ~= nil
end)
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
